apiVersion: v1
kind: Namespace
metadata: {name: rollbook}
---
# The blob store and the corpus. Trainers and vLLM servers mount it at /shared too.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: rollbook-shared}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
