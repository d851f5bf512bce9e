# Replicas of gptpipe, a GPU each, behind a plain Service. First push the image of
# deploy/Dockerfile, name it below, and store the key:
#
#   kubectl create secret generic gptpipe --from-literal=api-key=KEY
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gptpipe
spec:
  replicas: 2
  selector:
    matchLabels:
      app: gptpipe
  template:
    metadata:
      labels:
        app: gptpipe
    spec:
      automountServiceAccountToken: false
      # More than --drain-delay and --drain-timeout together.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gptpipe
          image: gptpipe:0.1
          args:
            - serve
            - --listen=:8080
            - --model=openai-community/gpt2
            - --device=opencl # without a GPU: cpu, and no nvidia.com/gpu below
            - --drain-delay=10s
            - --drain-timeout=30s
            - --json
          env:
            - name: GPTPIPE_API_KEY
              valueFrom:
                secretKeyRef:
                  name: gptpipe
                  key: api-key
          ports:
            - name: http
              containerPort: 8080
          # /healthz answers while the model downloads, so no start-up probe is needed.
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
          resources:
            requests:
              cpu: "4"
              memory: 2Gi
            limits:
              memory: 6Gi
              nvidia.com/gpu: "1"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: cache
              mountPath: /cache
      volumes:
        - name: cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: gptpipe
spec:
  selector:
    app: gptpipe
  ports:
    - name: http
      port: 80
      targetPort: http
