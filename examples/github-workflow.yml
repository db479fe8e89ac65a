# Copy this to .github/workflows/counters.yml, and put in the repository that you got baremeter from.
# It measures baremeter.toml on a pull request and on its base, and fails if a limit is crossed.
name: counters
on: pull_request
permissions:
  contents: read
jobs:
  counters:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: OWNER/baremeter@main
