# The service, beside the head of a Ray cluster. It needs KubeRay 1.6, a ReadWriteMany claim named
# quietct, and a token:
#
#     kubectl create secret generic quietct-ray --from-literal=auth_token="$(openssl rand -hex 32)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: quietct
data:
  quietct.toml: |
    out = "/var/lib/quietct/out"
    state = "/tmp/state"
    address = "auto"
    listen = "0.0.0.0:11112"
    # forward = "PACS@pacs.example.org:104"
    metrics_host = "0.0.0.0"
    metrics_port = 9464
    log_format = "json"

    [[senders]]
    aet = "CT1"
    address = "192.0.2.10"
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: quietct
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
    secretName: quietct-ray
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
      object-store-memory: "500000000"
    template:
      spec:
        # The service is a driver of the head's Ray, whose sockets are in /tmp.
        shareProcessNamespace: true
        securityContext: &user
          runAsNonRoot: true
          fsGroup: 10001
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        volumes:
          - &data
            name: data
            persistentVolumeClaim: {claimName: quietct}
          - &tmp
            name: tmp
            emptyDir: {}
          - name: settings
            configMap: {name: quietct}
        containers:
          - &ray
            name: ray
            image: registry.example.org/quietct:0.1.0
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: data, mountPath: /var/lib/quietct}
              - {name: tmp, mountPath: /tmp}
            resources:
              limits: {cpu: "1", memory: 3Gi}
          - <<: *ray
            name: quietct
            args: [serve, --config, /etc/quietct/quietct.toml]
            env:
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: quietct-ray, key: auth_token}
            ports:
              - {name: dicom, containerPort: 11112}
              - {name: monitoring, containerPort: 9464}
            volumeMounts:
              - {name: data, mountPath: /var/lib/quietct}
              - {name: tmp, mountPath: /tmp}
              - {name: settings, mountPath: /etc/quietct, readOnly: true}
            # There is no readiness probe, because scans can be received while workers are away.
            livenessProbe:
              httpGet: {path: /healthz, port: monitoring}
              initialDelaySeconds: 60
              periodSeconds: 30
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 1
      maxReplicas: 8
      rayStartParams:
        object-store-memory: "500000000"
      template:
        spec:
          securityContext: *user
          volumes: [*data, *tmp]
          containers:
            - <<: *ray
              # 1 GiB for each core, and 2 GiB for Ray.
              resources:
                limits: {cpu: "8", memory: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: quietct-dicom
spec:
  # Add your provider's annotation for an internal load balancer.
  type: LoadBalancer
  loadBalancerSourceRanges: [192.0.2.10/32]
  # This keeps the senders' addresses, which the service checks.
  externalTrafficPolicy: Local
  selector: {ray.io/cluster: quietct, ray.io/node-type: head}
  ports:
    - {name: dicom, port: 11112, targetPort: dicom}
---
apiVersion: v1
kind: Service
metadata:
  name: quietct
spec:
  selector: {ray.io/cluster: quietct, ray.io/node-type: head}
  ports:
    - {name: monitoring, port: 9464, targetPort: monitoring}
