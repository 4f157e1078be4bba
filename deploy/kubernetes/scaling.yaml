# KEDA runs one engine worker for each `concurrency` episodes that are released and not finished.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: rollbook-engine}
spec:
  scaleTargetRef: {name: rollbook-engine}
  minReplicaCount: 1   # a worker must be there to load what a trainer publishes
  maxReplicaCount: 16  # `partitions`; more would be idle
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 600}  # above a training step, during which lag can be 0
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-server.monitoring
        # Every scheduler reports the same, hence the max. A stale measurement is left out.
        query: >-
          sum(max by (partition) (rollbook_lag_episodes{namespace="rollbook"}
          and on (instance) time() - rollbook_lag_timestamp_seconds < 60))
        threshold: "64"            # `concurrency`
        ignoreNullValues: "false"  # without a measurement, the number of workers stays
