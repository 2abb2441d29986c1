_towline_agents() {
    local -a agents suffix
    agents=(${(f)"$(command towline completions zsh --agents-after "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
    (( $#agents )) || return 1
    # A colon after the ID means that a path follows.
    if [[ ${agents[1]%%$'\t'*} == *: ]]; then
        suffix=(-S :)
        agents=("${(@)agents/:/}")
    fi
    # _describe takes ID:TITLE, and reads a backslash as an escape.
    agents=("${(@)agents//\\/\\\\}")
    agents=("${(@)agents/$'\t'/:}")
    _describe -V -t agents agent agents $suffix || return 1
    # These take a path in place of the ID.
    [[ -n $PREFIX ]] && (( $words[(I)(apply|diff|cp)] )) && _files
    return 0
}
