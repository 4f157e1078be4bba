# Runs outside the room, in namespaces of its own, and makes what Apptainer cannot: file systems of a set size, and a
# /dev that cannot be filled. Arguments: an empty folder, three sizes, mount points to make (folders end in /), `--`,
# and Apptainer's command line.
set -e
umask 022
mount -n -t tmpfs -o mode=755,size=1m room "$1"
cd "$1"
mkdir workspace tmp shm settings dev dev/shm dev/pts
mount -n -t tmpfs -o "mode=755,size=$2" room workspace
mount -n -t tmpfs -o "mode=1777,size=$3" room tmp
mount -n -t tmpfs -o "mode=1777,size=$4" room shm
shift 4

for device in null zero full random urandom tty; do
    : >"dev/$device"
    mount -n --bind "/dev/$device" "dev/$device"
done
mount -n -t devpts -o newinstance,ptmxmode=666 room dev/pts
ln -s /proc/self/fd pts/ptmx dev
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
echo sandbox >hostname
: >resolv.conf

while [ "$1" != -- ]; do
    mkdir -p "${1%/*}"
    [ -d "$1" ] || : >"$1"
    shift
done
shift

# In a user namespace of its own, a command could mount a file system of any size.
{ echo 0 >/proc/sys/user/max_user_namespaces; } 2>/dev/null || true
cd /
exec "$@"
