# Turns an issue into a pull request when it gets the label `towline`. Towline's docs/guides/ci.md has the set-up.
name: Issue to pull request

on:
  issues:
    types: [labeled]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  pull-request:
    if: github.event.label.name == 'towline'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    concurrency: towline-issue-${{ github.event.issue.number }}
    permissions:
      contents: write
      pull-requests: write
    env:
      TOWLINE_GITHUB_URL: ${{ github.server_url }}
      TOWLINE_GITHUB_API_URL: ${{ github.api_url }}
    steps:
      - name: Install Towline
        env:
          SOURCE: ${{ vars.TOWLINE_SOURCE }}
          COMMIT: ${{ vars.TOWLINE_COMMIT }}
        run: |
          rustup toolchain install stable --profile minimal
          cargo +stable install --locked --git "${SOURCE:?set TOWLINE_SOURCE}" --rev "${COMMIT:?set TOWLINE_COMMIT}" towline
          # Sandboxes need user namespaces, which Ubuntu restricts. This machine ends with the job.
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0

      # The server, which this starts, keeps both secrets. Neither enters the sandbox.
      - name: Give Towline the job's token
        env:
          TOKEN: ${{ github.token }}
        run: printenv TOKEN | env -u TOKEN towline account github

      - name: Work on the issue, and open the pull request
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          # Anyone may have written the issue, so its text goes from file to file and is never part of a script.
          jq -r '.issue | "# \(.title)\n\n\(.body // "")"' "$GITHUB_EVENT_PATH" > issue.md
          title=$(jq -r .issue.title "$GITHUB_EVENT_PATH")
          number=$(jq -r .issue.number "$GITHUB_EVENT_PATH")

          # The runner obeys lines such as ::error:: in a step's output, and the agent could print them.
          echo "::stop-commands::$(cat /proc/sys/kernel/random/uuid)"

          id=$(towline start --repository "$GITHUB_REPOSITORY" --title "Issue $number" --attach issue.md \
            --network none --unattended --max-cost 5 \
            'Resolve the attached issue. Do not push or open a pull request: that is done for you.')
          towline attach "$id" < /dev/null
          towline pr "$id" --title="$title" --body "Closes #$number."
