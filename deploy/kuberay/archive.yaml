# An archive run on a cluster that grows with the work and is deleted at the end.
# It needs KubeRay 1.6, and a ReadWriteMany claim named quietct that holds the archive.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: quietct-archive
spec:
  entrypoint: >-
    quietct denoise /var/lib/quietct/archive -o /var/lib/quietct/archive-out --state /tmp/state
    --allow-bad-input
  # Each new attempt goes on from where the last had got to. None would mend a damaged file, so
  # that does not fail the job: `quietct status` lists it.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
        object-store-memory: "500000000"
      template:
        spec:
          securityContext: &user
            runAsNonRoot: true
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          volumes: &volumes
            - name: data
              persistentVolumeClaim: {claimName: quietct}
          containers:
            - &ray
              name: ray
              image: registry.example.org/quietct:0.1.0
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, mountPath: /var/lib/quietct}
              resources:
                limits: {cpu: "2", memory: 4Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 32
        rayStartParams:
          object-store-memory: "500000000"
        template:
          spec:
            securityContext: *user
            volumes: *volumes
            containers:
              - <<: *ray
                # 1 GiB for each core, and 2 GiB for Ray.
                resources:
                  limits: {cpu: "8", memory: 10Gi}
