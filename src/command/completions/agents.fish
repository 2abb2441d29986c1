
function __fish_towline_has_agents
    set -l words (commandline -opc)
    set -e words[1]
    set -l typed (commandline -ct)
    set -g __fish_towline_agents (command towline completions fish --agents-after $words "$typed" 2>/dev/null)
    set -q __fish_towline_agents[1]
end

complete -c towline -n __fish_towline_has_agents -k -a '(string join -- \n $__fish_towline_agents)'
# apply, diff and cp take a path in place of the ID.
complete -c towline -n __fish_towline_has_agents -n 'not __fish_seen_subcommand_from apply diff cp' -f
