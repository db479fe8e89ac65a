# Copy this to .github/workflows/counters.yml, and set the repository variable BAREMETER_URL to
# baremeter's git URL. Make ci/counters.toml with `baremeter check uart.log --write-expect`.
name: counters
on: [push, pull_request]

jobs:
  counters:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Install baremeter
        env:
          URL: ${{ vars.BAREMETER_URL }}
        run: |
          rustup update stable
          cargo install --locked --git "$URL" baremeter
      # Name your own kernels after `run`. In CI, baremeter installs QEMU by itself.
      - name: Measure and assert
        run: baremeter run --expect ci/counters.toml --log uart.log --junit junit.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: counters
          path: |
            uart.log
            junit.xml
