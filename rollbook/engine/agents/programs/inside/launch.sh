# Starts the forwarder, then the program. It uses nothing but the shell's own commands until it has found an interpreter.

forward() {
    if perl -MIO::Socket::INET -MIO::Socket::UNIX -e 1 2>/dev/null; then
        perl "$ROLLBOOK_FOLDER/forward.pl" "$@"
    elif command -v python3 >/dev/null; then
        python3 -I -S "$ROLLBOOK_FOLDER/forward.py" "$@"
    elif command -v node >/dev/null; then
        node "$ROLLBOOK_FOLDER/forward.cjs" "$@"
    else
        echo "it needs perl, python3 or node, and the sandbox has none of them" >&2
    fi
    echo "$ROLLBOOK_MARK{\"forwarder_ended\": true}" >&2
}

ports=$({ forward "$ROLLBOOK_GATEWAY_SOCKET" ${ROLLBOOK_MCP_SOCKET:+"$ROLLBOOK_MCP_SOCKET"} & } | {
    read -r ports && echo "$ports"
}) || exit

export ROLLBOOK_GATEWAY_URL="http://127.0.0.1:${ports%% *}"
[ -z "$ROLLBOOK_MCP_SOCKET" ] || export ROLLBOOK_MCP_URL="http://127.0.0.1:${ports##* }/mcp"
export OPENAI_BASE_URL="$ROLLBOOK_GATEWAY_URL/v1" OPENAI_API_BASE="$ROLLBOOK_GATEWAY_URL/v1"
export ANTHROPIC_BASE_URL="$ROLLBOOK_GATEWAY_URL" ANTHROPIC_API_BASE="$ROLLBOOK_GATEWAY_URL"
shell=$(command -v "$0")
. "$ROLLBOOK_FOLDER/program.sh"
