name: sbx
description: Install sbx on a Linux runner, and run a script in its sandbox

inputs:
  run:
    description: A bash script. Without one, the action only installs sbx and sbx-sh.
    default: ''
  profile:
    description: Profiles, by name or by path from the workspace, separated by commas
    default: ci
  allow:
    description: Hosts that the script may reach, separated by commas, spaces or lines
    default: ''
  box:
    description: A box, for steps that share a home folder and background processes
    default: ''
  isolation:
    description: auto, namespace, landlock or gvisor
    default: auto
  working-directory:
    description: Where the script starts
    default: .

outputs:
  json:
    description: What the script wrote to GITHUB_OUTPUT, as one object for fromJSON
    value: ${{ toJSON(steps.run.outputs) }}

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      env:
        ISOLATION: ${{ inputs.isolation }}
      run: |
        prefix=$RUNNER_TEMP/sbx
        if ! command -v sbx-sh >/dev/null; then
          "$GITHUB_ACTION_PATH/scripts/packages" build
          meson setup --prefix "$prefix" -Dwerror=false "$prefix-build" "$GITHUB_ACTION_PATH"
          ninja -C "$prefix-build" sbx
          meson install -C "$prefix-build" --no-rebuild --quiet
          echo "$prefix/bin" >>"$GITHUB_PATH"
          PATH=$prefix/bin:$PATH
        fi
        try() { env -C / sbx --audit=off true 2>&1; }
        [[ $ISOLATION == auto ]] || sbx policy isolation "$ISOLATION"
        # Namespaces are the stronger sandbox, and this profile allows them to sbx alone.
        if [[ $(try) == *apparmor_restrict_unprivileged_userns* && -d $prefix ]]; then
          sudo -n apparmor_parser --replace "$prefix/share/sbx/sbx.apparmor" || true
        fi
        # sbx offers auto only if it needs to, so a choice of the runner's owner stays.
        if [[ $ISOLATION == auto && $(try) == *'sbx policy isolation auto'* ]]; then
          sbx policy isolation auto
        fi
        try >/dev/null || sbx doctor

    - id: run
      if: inputs.run != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        SBX_SCRIPT: ${{ inputs.run }}
        SBX_PROFILE: ${{ inputs.profile }}
        SBX_ALLOW: ${{ inputs.allow }}
        SBX_BOX: ${{ inputs.box }}
      run: |
        files=$(mktemp -d "$RUNNER_TEMP/sbx.XXXXXX")
        printf '%s\n' "$SBX_SCRIPT" >"$files/run.sh"
        if [[ $SBX_ALLOW == *[![:space:]]* ]]; then
          printf '[network]\nallow = %s\n' "${SBX_ALLOW//[[:space:]]/ }" >"$files/allow.ini"
          SBX_PROFILE=${SBX_PROFILE:+$SBX_PROFILE,}$files/allow.ini
        fi
        exec sbx-sh -eo pipefail "$files/run.sh"
