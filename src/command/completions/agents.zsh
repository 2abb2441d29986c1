_towline_agents() {
    local -a agents
    agents=(${(f)"$(command towline completions zsh --agents-after "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
    (( $#agents )) || return 1
    # _describe takes ID:TITLE, and reads a backslash as an escape.
    agents=("${(@)agents//\\/\\\\}")
    agents=("${(@)agents/$'\t'/:}")
    _describe -V -t agents agent agents || return 1
    # These take a path in place of the ID.
    [[ -n $PREFIX ]] && (( $words[(I)(apply|diff)] )) && _files
    return 0
}
