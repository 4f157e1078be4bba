# The ledger can be rebuilt from the log. Its volume spares that on each start.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rollbook-ledger
  labels: {app.kubernetes.io/name: rollbook}
spec:
  serviceName: rollbook-ledger
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rollbook, app.kubernetes.io/component: ledger}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rollbook, app.kubernetes.io/component: ledger}
    spec:
      containers:
        - name: rollbook
          image: rollbook
          args: [serve, ledger]
          resources:
            requests: {cpu: "1", memory: 4Gi}
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
