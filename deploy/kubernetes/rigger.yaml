# Lists every trainer's proxy, for the rigger and for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: envrig-proxies
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: envrig-trainer}
  ports:
    - {name: admin, port: 7071}
    - {name: http, port: 7072}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: envrig-rigger
spec:
  # Never two at once, which would keep undoing each other's updates.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: envrig-rigger}
  template:
    metadata:
      labels: {app.kubernetes.io/name: envrig-rigger}
    spec:
      automountServiceAccountToken: false
      # Else a Service called envrig-NAME would set ENVRIG_* variables, which are flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rigger
          image: envrig
          args: [rig, --live, "--admin=dns:///envrig-proxies:7071", --json]
          env:
            - name: ENVRIG_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: envrig-tokens, key: admin}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
