# Stands in for a git filter in a Towline sandbox. Git runs it as: filter clean|smudge NAME PATH
#
# filters/NAME/ may hold the user's commands (clean, smudge), the real content of each blob that was checked out (under
# the blob's id), and the id and path of one such blob (sample).
way=$1 name=$2 path=$3
own=${0%/*}
known=$own/filters/$name
input=$(mktemp) || exit 1
trap 'rm -f "$input" "$input.out"' EXIT
cat >"$input" || exit 1

pass() { cat "$input"; exit; }
id_of() { git hash-object --no-filters "$1"; }
blob_at() { git rev-parse --verify --quiet "$1" 2>/dev/null; }

# Whether the git that runs this only looks at files, and stores nothing.
only_looks() {
  tr '\0' '\n' <"/proc/$PPID/cmdline" | {
    read -r word
    while read -r word; do
      case $word in
        -c | -C | --git-dir | --work-tree) read -r word ;;
        -*) ;;
        status | diff | diff-files | diff-index | ls-files | describe | blame | reset | checkout | restore | switch) exit 0 ;;
        *) exit 1 ;;
      esac
    done
    exit 1
  }
}

lfs_object() { echo "$own/../lfs/objects/$(echo "$1" | sed 's|^\(..\)\(..\).*|\1/\2/&|')"; }

is_pointer() {
  [ "$(wc -c <"$input")" -lt 1024 ] && grep -q '^version https://git-lfs.github.com/spec/v1' "$input"
}

lfs_clean() {
  if [ ! -s "$input" ] || is_pointer; then pass; fi
  # The user's git has no LFS, and has stored this file whole.
  if [ -e "$known/unconfigured" ] && [ "$(id_of "$input")" = "$(blob_at ":0:$path")" ]; then pass; fi
  oid=$(sha256sum <"$input") || exit 1
  oid=${oid%% *}
  object=$(lfs_object "$oid")
  if [ ! -e "$object" ] && ! only_looks; then
    mkdir -p "${object%/*}" && cp "$input" "$object.$$" && mv "$object.$$" "$object" || exit 1
  fi
  printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %s\n' "$oid" $(($(wc -c <"$input")))
}

lfs_smudge() {
  is_pointer || pass
  object=$(lfs_object "$(sed -n 's/^oid sha256:\([0-9a-f]\{64\}\).*/\1/p' "$input")")
  if [ -f "$object" ]; then cat "$object"; exit; fi
  echo "Towline: this version of $path is in Git LFS, and did not come into the sandbox. The file is its pointer." >&2
  pass
}

# Whether the user's commands do here what they do on the user's machine.
commands_work() {
  [ -f "$known/clean" ] || return 1
  [ -f "$known/sample" ] || return 0
  read -r id sample <"$known/sample"
  made=$(sh "$known/clean" "$sample" <"$known/$id" 2>/dev/null |
    git -c "filter.$name.clean=cat" hash-object --stdin --path "$sample" 2>/dev/null)
  [ "$made" = "$id" ]
}

other_clean() {
  given=$(id_of "$input")
  for id in $(blob_at ":0:$path") $(blob_at "HEAD:$path"); do
    if [ -f "$known/$id" ]; then real=$(id_of "$known/$id"); else real=$id; fi
    if [ "$given" = "$real" ]; then git cat-file blob "$id"; exit; fi
  done
  if commands_work && sh "$known/clean" "$path" <"$input" >"$input.out"; then cat "$input.out"; exit; fi
  if only_looks; then pass; fi
  echo "Towline: $path cannot be committed here, since git's filter $name does not run in the sandbox." \
    "Leave it uncommitted: it reaches the user all the same." >&2
  exit 1
}

other_smudge() {
  # Git has converted the line ends by now.
  for id in $(id_of "$input") $(tr -d '\r' <"$input" | git hash-object --stdin); do
    if [ -f "$known/$id" ]; then cat "$known/$id"; exit; fi
  done
  if commands_work; then sh "$known/smudge" "$path" <"$input"; exit; fi
  if [ -f "$known/sample" ]; then
    echo "Towline: git's filter $name does not run in the sandbox, so $path is as git stores it." >&2
  fi
  pass
}

if [ "$name" = lfs ]; then "lfs_$way"; else "other_$way"; fi
