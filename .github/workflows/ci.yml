name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ${{ matrix.system }}
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        python: ["3.15"]
        include:
          - system: ubuntu-latest
            python: "3.14"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python ci/run.py wheel
      - run: python ci/run.py test

  check:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        job: [lint, slow, oldest, prerelease, wheel --full]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: python ci/run.py ${{ matrix.job }}

  nist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Fetch NIST's reference data
        run: >-
          curl --fail --retry 3 --create-dirs --output-dir "$RUNNER_TEMP/nist" --remote-name
          "https://www.itl.nist.gov/div898/strd/lls/data/LINKS/DATA/{Norris,Pontius,NoInt1,NoInt2,Filip,Longley,Wampler1,Wampler2,Wampler3,Wampler4,Wampler5}.dat"
      - run: FASTGD_REFERENCE_DATA="$RUNNER_TEMP" python ci/run.py test -k test_nist

  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: ci/gate "$BASE"
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: benchmarks
          path: bench/results
