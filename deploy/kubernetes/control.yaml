# One scheduler and one batcher work while the other pod's stand by. The validators share the partitions.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rollbook-control
  labels: {app.kubernetes.io/name: rollbook}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: rollbook, app.kubernetes.io/component: control}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rollbook, app.kubernetes.io/component: control}
    spec:
      containers:
        - name: rollbook
          image: rollbook
          args: [serve, scheduler, validator, batcher]
          resources:
            requests: {cpu: "1", memory: 2Gi}
      volumes:
        - {name: home, emptyDir: {}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: rollbook, app.kubernetes.io/component: control}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: rollbook-control}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rollbook, app.kubernetes.io/component: control}
