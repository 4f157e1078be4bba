# For agents that run commands. bubblewrap makes namespaces and mounts a /proc of its own. It needs no capability and
# no root, but the namespace's Pod Security level must be `privileged`.
apiVersion: apps/v1
kind: Deployment
metadata: {name: rollbook-engine}
spec:
  template:
    spec:
      hostUsers: false  # Kubernetes unmasks /proc only in a pod with a user namespace
      containers:
        - name: rollbook
          securityContext:
            procMount: Unmasked
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
