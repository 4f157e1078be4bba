# Starts the forwarder, then the program.

. "$ROLLBOOK_FOLDER/forward.sh"
loopback=${ROLLBOOK_LOOPBACK:-127.0.0.1}

forward_and_report() {
    (forward "$ROLLBOOK_FOLDER" "$loopback" 0 "$@")
    echo "$ROLLBOOK_MARK{\"forwarder_ended\": true}" >&2
}

ports=$({ forward_and_report "$ROLLBOOK_GATEWAY_SOCKET" ${ROLLBOOK_MCP_SOCKET:+"$ROLLBOOK_MCP_SOCKET"} & } | {
    read -r ports && echo "$ports"
}) || exit

export ROLLBOOK_GATEWAY_URL="http://$loopback:${ports%% *}"
[ -z "$ROLLBOOK_MCP_SOCKET" ] || export ROLLBOOK_MCP_URL="http://$loopback:${ports##* }/mcp"
export OPENAI_BASE_URL="$ROLLBOOK_GATEWAY_URL/v1" OPENAI_API_BASE="$ROLLBOOK_GATEWAY_URL/v1"
export ANTHROPIC_BASE_URL="$ROLLBOOK_GATEWAY_URL" ANTHROPIC_API_BASE="$ROLLBOOK_GATEWAY_URL"
shell=$(command -v "$0")
. "$ROLLBOOK_FOLDER/program.sh"
