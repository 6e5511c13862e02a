# One sweep, its report and its promotion, on a cluster that is removed when they end.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: trocar-sweep
spec:
  entrypoint: trocar submit --here /space/space.yaml --report --promote my-model # Change.
  # Each retry makes a new cluster, on which the same command resumes.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    # The operator makes a random token, and keeps it in a secret named after the cluster.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    # Only v2 tells trocar that no worker group can hold a trial.
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      serviceType: ClusterIP
      # The head drives sweeps, and trains nothing.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: &user {runAsNonRoot: true, fsGroup: 1000}
          volumes: &volumes
            - name: cache
              emptyDir: {}
            - name: space
              configMap: {name: trocar-space}
          containers:
            - name: head
              image: &image registry.example.org/trocar:0.3.0.dev0 # Change.
              env: &env
                - {name: TROCAR_HOME, value: "s3://my-bucket/home"} # Change.
                - {name: AWS_REGION, value: eu-west-1} # Change.
                - {name: XDG_CACHE_HOME, value: /cache}
                - {name: TROCAR_CACHE_GB, value: "50"}
              envFrom:
                - &keys {secretRef: {name: trocar-bucket, optional: true}}
                - secretRef: {name: trocar-mlflow, optional: true}
              volumeMounts: &mounts
                - {name: cache, mountPath: /cache}
                - {name: space, mountPath: /space}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            volumes: *volumes
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                env: *env
                envFrom: [*keys]
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
