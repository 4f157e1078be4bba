# forward FOLDER ADDRESS PORT SOCKET...: becomes the forwarder that lies in FOLDER. Port 0 is any free one.
# It uses nothing but the shell's own commands until it has found an interpreter.
forward() {
    folder=$1
    shift
    if perl -MIO::Socket::INET -MIO::Socket::UNIX -e 1 2>/dev/null; then
        exec perl "$folder/forward.pl" "$@"
    elif command -v python3 >/dev/null; then
        exec python3 -I -S "$folder/forward.py" "$@"
    elif command -v node >/dev/null; then
        exec node "$folder/forward.cjs" "$@"
    fi
    echo "it needs perl, python3 or node, and the sandbox has none of them" >&2
}
