"""A cluster of one real node, in the sandbox: containerd, kubelet, kube-proxy and CoreDNS."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.control_plane import SERVICE_NETWORK, ControlPlane, flags, resource
from tests.support.programs import wait_for

NAME, ADDRESS, POD_NETWORK = "node", "10.244.0.1", "10.244.0.0/24"


@contextmanager
def one_node_cluster(folder):
    _make_network()
    with ControlPlane(folder, ADDRESS) as plane:
        _start_runtime(plane)
        plane.start_controllers("*")
        plane.start_scheduler()
        _start_kubelet(plane)
        _start_services(plane)
        _add_volume(plane.client)
        ready = ("wait", "--for=condition=Ready", f"node/{NAME}")
        wait_for(lambda: plane.client.attempt("kubectl", *ready).returncode == 0, "the node")
        yield plane


def _make_network():
    """A bridge, and no default route: neither the node nor a pod can send anything out."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run `python -m tests.e2e`"
    socket.sethostname(NAME)
    steps = f"""link set lo up
        link add pods address 02:00:00:00:00:01 type bridge
        address add {ADDRESS}/24 dev pods
        link set pods up
        route add {SERVICE_NETWORK} dev pods"""
    subprocess.run(["ip", "-batch", "-"], input=steps, text=True, check=True)
    for setting in ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables"):
        Path("/proc/sys/net", setting).write_text("1")


def _start_runtime(plane):
    addresses = {"type": "host-local", "subnet": POD_NETWORK, "routes": [{"dst": SERVICE_NETWORK}]}
    bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "hairpinMode": True}
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge | {"ipam": addresses}]}
    (cni := plane.folder / "cni").mkdir()
    (cni / "pods.conflist").write_text(json.dumps(network))
    (config := plane.folder / "containerd.toml").write_text(f"""
        version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{os.environ["E2E_PAUSE_IMAGE"]}"
        restrict_oom_score_adj = true
        cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{cni}"}}
    """)
    plane.start("containerd", ["containerd", "--config", config])
    wait_for(Path("/run/containerd/containerd.sock").exists, "containerd")
    for archive in (plane.folder / "images").iterdir():
        subprocess.run(["ctr", "--namespace=k8s.io", "images", "import", archive], check=True)


def _start_kubelet(plane):
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "failCgroupV1": False,
        "failSwapOn": False,
        "volumePluginDir": str(plane.folder / "flex"),
        # Nothing outside the sandbox can connect, and nothing could pull an image again.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "100Mi"},
    }
    (config := plane.folder / "kubelet.json").write_text(json.dumps(settings))
    options = flags(config=config, kubeconfig=plane.client.kubeconfig, node_ip=ADDRESS)
    plane.start("kubelet", ["kubelet", *options])


def _start_services(plane):
    options = flags(
        kubeconfig=plane.client.kubeconfig,
        cluster_cidr=POD_NETWORK,
        # Zero leaves each of these as the machine has it.
        conntrack_max_per_core=0,
        conntrack_tcp_timeout_established=0,
        conntrack_tcp_timeout_close_wait=0,
        oom_score_adj=0,
    )
    plane.start("kube-proxy", ["kube-proxy", *options])
    (config := plane.folder / "Corefile").write_text(f"""
        . {{
            bind {ADDRESS}
            kubernetes cluster.local in-addr.arpa {{
                kubeconfig {plane.client.kubeconfig}
            }}
        }}
    """)
    plane.start("coredns", ["coredns", "-conf", config])


def _add_volume(client):
    """The node has no provisioner, so the built-in store's claim gets a folder."""
    (data := Path("/var/lib/volume")).mkdir()
    data.chmod(0o777)
    volume = {"capacity": {"storage": "20Gi"}, "accessModes": ["ReadWriteOnce"]}
    volume["hostPath"] = {"path": str(data)}
    client.create(resource("v1", "PersistentVolume", "store", spec=volume))
