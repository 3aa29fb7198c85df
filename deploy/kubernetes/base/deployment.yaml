apiVersion: apps/v1
kind: Deployment
metadata:
  name: polylora
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: polylora
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: polylora
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # Their variables would start with POLYLORA_ too.
      terminationGracePeriodSeconds: 55 # The pause before SIGTERM, the drain, and some to spare.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault

      initContainers:
        - name: download
          image: polylora:download
          args:
            - download
            - $(MODEL_REPOSITORY)
            - --revision=$(MODEL_REVISION)
            - --local-dir=/model
            - --include=*.json
            - --include=*.jinja
            - --include=model*.safetensors
            - --exclude=*/*.json # Of the subfolders, only chat templates are read.
            - --exclude=*/*.safetensors
          envFrom:
            - configMapRef:
                name: polylora
          env:
            - name: HF_HOME
              value: /tmp/huggingface
            - name: HF_TOKEN # For gated models.
              valueFrom:
                secretKeyRef:
                  name: polylora
                  key: hub-token
                  optional: true
          resources:
            requests:
              cpu: 500m
              memory: 512Mi
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: model
              mountPath: /model
            - name: scratch
              mountPath: /tmp

      containers:
        - name: worker
          image: polylora:cpu
          args:
            - serve
            - --model=/model
            - --adapter-dir=/adapters
            - --grpc=0.0.0.0:50051 # A wildcard serves IPv6 too.
            - --health=0.0.0.0:50052
            - --http=0.0.0.0:8000
            - --advertise=$(POD_IP):50051
            - --worker-id=$(POD_NAME)
            - --token-file=/secrets/token
          envFrom:
            - configMapRef:
                name: polylora
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: grpc
              containerPort: 50051
            - name: health
              containerPort: 50052
            - name: http
              containerPort: 8000

          # Liveness answers during the load, so no startup probe has to guess its length.
          livenessProbe:
            grpc:
              port: 50052
              service: liveness
            timeoutSeconds: 5
          readinessProbe:
            grpc:
              port: 50052
              service: readiness
            periodSeconds: 2
            timeoutSeconds: 2
          # Routers go on sending until they hear that the pod is going, and gRPC clients until
          # their connections reach their age.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "15"]

          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: model
              mountPath: /model
              readOnly: true
            - name: adapters
              mountPath: /adapters
              readOnly: true
            - name: secrets
              mountPath: /secrets
              readOnly: true

      volumes:
        - name: model
          emptyDir: {}
        - name: scratch
          emptyDir: {}
        - name: adapters
          persistentVolumeClaim:
            claimName: polylora-adapters
        - name: secrets
          secret:
            secretName: polylora
            items:
              - key: token
                path: token
