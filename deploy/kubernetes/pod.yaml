# What the pods of all roles have in common. kustomization.yaml lays it over each.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 60  # above drain_seconds
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rollbook
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          ports:
            - {name: monitoring, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: monitoring}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:  # patient enough for `serve` to start its own child again
            httpGet: {path: /healthz, port: monitoring}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: monitoring}
            periodSeconds: 5
            timeoutSeconds: 5
          envFrom:
            - secretRef: {name: rollbook-environment, optional: true}
          volumeMounts:
            - {name: project, mountPath: /project, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: shared, mountPath: /shared}
            - {name: home, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: project, configMap: {name: rollbook}}
        - {name: secrets, secret: {secretName: rollbook-files, optional: true, defaultMode: 288}}  # 0440
        - {name: shared, persistentVolumeClaim: {claimName: rollbook-shared}}
        - {name: tmp, emptyDir: {}}
