name: baremeter
description: Counts a suite of benchmarks on a change and on its base, and fails if the change crosses a limit.

inputs:
  suite:
    description: The suite file, from the root of the repository.
    default: baremeter.toml
  base:
    description: The commit to compare with. For a pull request, the default is its base as it is now.
    default: HEAD^1
  build:
    description: A shell command that builds the programs which the suite names. It is run in both trees.
    default: ""

runs:
  using: composite
  steps:
    # `hashFiles` sees only the workspace, and an action lies outside it.
    - name: Identify baremeter
      id: version
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        hash=$(find . -name .git -prune -o -name target -prune -o -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum)
        echo "hash=${hash%% *}" >>"$GITHUB_OUTPUT"
    - uses: actions/cache/restore@v4
      id: cache
      with:
        path: ~/.cache/baremeter-action
        key: baremeter-${{ runner.os }}-${{ runner.arch }}-${{ steps.version.outputs.hash }}
    - name: Install baremeter
      if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        rustup toolchain install stable --profile minimal --target aarch64-unknown-none-softfloat
        cargo +stable install --locked --path cli --root ~/.cache/baremeter-action --target-dir "$RUNNER_TEMP/baremeter-build"
    # Now, since a job whose gate fails saves no cache at its end.
    - uses: actions/cache/save@v4
      if: steps.cache.outputs.cache-hit != 'true'
      with:
        path: ~/.cache/baremeter-action
        key: ${{ steps.cache.outputs.cache-primary-key }}
    # In CI, baremeter installs QEMU by itself.
    - name: Measure and compare
      shell: bash
      env:
        SUITE: ${{ inputs.suite }}
        BASE: ${{ inputs.base }}
        BUILD: ${{ inputs.build }}
      run: |
        export PATH=~/.cache/baremeter-action/bin:$PATH
        bash "$GITHUB_ACTION_PATH/action/gate.sh" "$RUNNER_TEMP/baremeter" | tee -a "$GITHUB_STEP_SUMMARY"
