
# bash has no descriptions, so only the ids are read.
_towline_with_agents() {
    local id path
    COMPREPLY=()
    while IFS=$'\t' read -r id _; do
        COMPREPLY+=("$id")
    done < <(command towline completions bash --agents-after "${COMP_WORDS[@]:1:COMP_CWORD-1}" "$2" 2>/dev/null)
    if [[ ${#COMPREPLY[@]} -eq 0 ]]; then
        _towline "$@"
    elif [[ ${COMPREPLY[0]} == *: && -z $(compgen -f -- "$2") ]]; then
        # A path follows the ID.
        compopt -o nospace 2>/dev/null
    elif [[ -n $2 && " ${COMP_WORDS[*]} " =~ \ (apply|diff|cp)\  ]]; then
        # These take a path in place of the ID.
        compopt -o filenames 2>/dev/null
        while IFS= read -r path; do
            COMPREPLY+=("$path")
        done < <(compgen -f -- "$2")
    fi
}
