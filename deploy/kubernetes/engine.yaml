# It has no `replicas`, which scaling.yaml sets.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rollbook-engine
  labels: {app.kubernetes.io/name: rollbook}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rollbook, app.kubernetes.io/component: engine}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rollbook, app.kubernetes.io/component: engine}
    spec:
      containers:
        - name: rollbook
          image: rollbook
          args: [serve, engine]
          resources:
            requests: {cpu: "1", memory: 4Gi}  # sandboxes' processes and files come on top
      volumes:
        - {name: home, emptyDir: {}}
