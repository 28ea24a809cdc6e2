# Makes Postern the pod network of the nodes labelled postern.sh/sandboxes=true.
# Read docs/kubernetes.md first: nothing can connect to a pod on those nodes.
apiVersion: v1
kind: Namespace
metadata:
  name: postern
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: postern
  namespace: postern
data:
  # The node's config: what every pod may reach, beside its project's rules.
  config.yaml: |
    default_rules: []
  # The runtime takes the first file in /etc/cni/net.d.
  00-postern.conflist: |
    {
      "cniVersion": "1.0.0",
      "name": "postern",
      "plugins": [
        {
          "type": "postern",
          "projectFromNamespace": true,
          "ipam": {"type": "host-local", "subnet": "10.250.0.0/16", "dataDir": "/run/cni/networks"}
        }
      ]
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: postern
  namespace: postern
spec:
  selector:
    matchLabels: {app: postern}
  template:
    metadata:
      labels: {app: postern}
    spec:
      nodeSelector:
        postern.sh/sandboxes: "true"
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      hostNetwork: true
      automountServiceAccountToken: false
      initContainers:
        - name: install
          image: postern:local
          imagePullPolicy: IfNotPresent
          # Each file is renamed into place, so that the runtime never sees half of one.
          command:
            - sh
            - -ec
            - |
              cp /usr/local/bin/postern /cni-bin/.postern
              mv /cni-bin/.postern /cni-bin/postern
              cp /etc/postern/00-postern.conflist /cni-conf/.postern
              mv /cni-conf/.postern /cni-conf/00-postern.conflist
          volumeMounts:
            - {name: config, mountPath: /etc/postern}
            - {name: cni-bin, mountPath: /cni-bin}
            - {name: cni-conf, mountPath: /cni-conf}
      containers:
        - name: node
          image: postern:local
          imagePullPolicy: IfNotPresent
          args: [serve, --config, /etc/postern/config.yaml, --state, /var/lib/postern]
          securityContext:
            privileged: true
          readinessProbe:
            exec:
              command: [postern, ls, --node, /run/postern/node.sock]
          volumeMounts:
            - {name: config, mountPath: /etc/postern}
            - {name: socket, mountPath: /run/postern}
            # Links are pinned here by mounts, which must reach the host to outlive this container.
            - {name: state, mountPath: /var/lib/postern, mountPropagation: Bidirectional}
            - {name: netns, mountPath: /var/run/netns, mountPropagation: HostToContainer}
      volumes:
        - {name: config, configMap: {name: postern}}
        - {name: socket, hostPath: {path: /run/postern, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/postern, type: DirectoryOrCreate}}
        - {name: netns, hostPath: {path: /var/run/netns, type: DirectoryOrCreate}}
        - {name: cni-bin, hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}}
        - {name: cni-conf, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
