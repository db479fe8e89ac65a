# Copy this to .github/workflows/counters.yml, and change the two values under `env`.
# It measures a pull request and its base, and fails if the code got slower.
name: counters
on: pull_request

permissions:
  contents: read

env:
  # The git URL that you got baremeter from. It stands here because a fork's pull request sees no repository variable.
  BAREMETER_URL: https://github.com/OWNER/baremeter
  KERNELS: bench/kernels.c

jobs:
  counters:
    runs-on: ubuntu-24.04
    defaults:
      run:
        shell: bash # Which keeps baremeter's exit status through a pipe.
    steps:
      # This is the pull request merged into its base, so its first parent is that base as it is now.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
      - name: Install baremeter
        run: |
          rustup update stable
          cargo install --locked --git "$BAREMETER_URL" baremeter
      # In CI, baremeter installs QEMU by itself.
      - name: Measure and compare
        run: |
          baremeter run "$KERNELS" --log "$RUNNER_TEMP/branch.log"
          git worktree add --detach "$RUNNER_TEMP/base" HEAD^1
          cd "$RUNNER_TEMP/base"
          if [ ! -e "$KERNELS" ]; then
            echo "The base has no $KERNELS yet, so there is nothing to compare." | tee -a "$GITHUB_STEP_SUMMARY"
            exit 0
          fi
          baremeter run "$KERNELS" --log ../base.log
          baremeter diff ../base.log ../branch.log --format markdown \
            --fail-on 'instructions>+1%' --fail-on 'l1d_cache_refill>+5%' | tee -a "$GITHUB_STEP_SUMMARY"
      # To assert on absolute values as well, make this file with `baremeter check --write-expect`.
      - name: Assert
        if: hashFiles('ci/counters.toml') != ''
        run: baremeter check "$RUNNER_TEMP/branch.log" --expect ci/counters.toml --junit "$RUNNER_TEMP/junit.xml"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: counters
          path: |
            ${{ runner.temp }}/*.log
            ${{ runner.temp }}/junit.xml
