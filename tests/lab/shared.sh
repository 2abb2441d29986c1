# What `engine` and `cluster` both need. They source it.
set -euo pipefail
[ "$(ip -o link | wc -l)" = 1 ] && [ $PPID = 1 ] || { echo "start this with tests/lab/run" >&2; exit 2; }
project=$(realpath "$(dirname "$0")/../..")
pushd "$LAB_SCRATCH" >/dev/null

start() { "${@:2}" >"$1.log" 2>&1 </dev/null & }

await() {
  for _ in $(seq 600); do "$@" >/dev/null 2>&1 && return; sleep 0.2; done
  tail -n 15 ./*.log >&2
  echo "timed out: $*" >&2
  exit 1
}

# The default image has no libc at all.
export LAB_IMAGE=localhost/lab/busybox:1
mkdir -p busybox/bin busybox/tmp
cp /bin/busybox busybox/bin/ && chroot busybox /bin/busybox --install -s /bin
tar -C busybox -c . | podman import -q -c 'CMD ["/bin/sleep","999999"]' - $LAB_IMAGE >/dev/null
