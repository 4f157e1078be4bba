# For agents that run commands: docker compose --file compose.yaml --file sandboxes.yaml up --build --detach --wait
# bubblewrap makes namespaces and mounts a /proc of its own. It needs no capability and no root.
services:
  engine:
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
