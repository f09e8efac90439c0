"""A cluster of one real node, in the sandbox: python -m tests.e2e.node FOLDER COMMAND...

It has containerd, kubelet, kube-proxy, CoreDNS and the operators, and lasts as long as the command.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.e2e import images, operators
from tests.support.control_plane import SERVICE_NETWORK, ControlPlane, flags, resource
from tests.support.programs import wait_for

NAME, ADDRESS, POD_NETWORK = "node", "10.244.0.1", "10.244.0.0/24"
CTR = ["ctr", "--namespace=k8s.io"]
_VOLUMES = 100


def main(folder, command):
    _make_network()
    with ControlPlane(folder, ADDRESS) as plane:
        _start_runtime(plane)
        plane.start_controllers("*")
        plane.start_scheduler()
        _start_kubelet(plane)
        _start_services(plane)
        _add_volumes(plane.client)
        operators.start_all(plane, ADDRESS)
        ready = ("wait", "--for=condition=Ready", f"node/{NAME}")
        wait_for(lambda: plane.client.attempt("kubectl", *ready).returncode == 0, "the node")
        variables = plane.client.environment | {
            "E2E_NODE": str(folder),
            "E2E_IMAGE": images.RUNNER,
            "E2E_SLIM_IMAGE": images.SLIM,
            "E2E_STORE_IMAGE": images.STORE,
        }
        return subprocess.run(command, env=os.environ | variables).returncode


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
    Path("/etc/resolv.conf").unlink()
    Path("/etc/resolv.conf").write_text(f"nameserver {ADDRESS}\n")  # the operator asks for Services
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
        sandbox_image = "{images.PAUSE}"
        restrict_oom_score_adj = true
        cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{cni}"}}
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        base_runtime_spec = "{_base_of_containers(plane.folder)}"
    """)
    plane.start("containerd", ["containerd", "--config", config])
    wait_for(Path("/run/containerd/containerd.sock").exists, "containerd")
    for archive in (plane.folder / "images").iterdir():
        subprocess.run([*CTR, "images", "import", archive], check=True)
        archive.unlink()


def _base_of_containers(folder):
    """Gives every container a shared cache, and puts site/ and E2E_SOURCE on its path."""
    spec = json.loads(subprocess.check_output([*CTR, "oci", "spec"]))

    def mount(name, source, access):
        binding = {"source": str(Path(source).resolve()), "options": ["rbind", access]}
        spec["mounts"].append({"destination": f"/opt/{name}", "type": "bind"} | binding)
        return f"/opt/{name}"

    (cache := folder / "cache").mkdir()
    cache.chmod(0o777)
    mount("cache", cache, "rw")
    path = [mount("site", Path(__file__).with_name("site"), "ro")]
    if source := os.environ.get("E2E_SOURCE"):
        path.append(mount("source", source, "ro"))
    spec["process"]["env"] = [f"PYTHONPATH={':'.join(path)}"]
    del spec["process"]["rlimits"]  # ctr's own, of 1024 files
    (file := folder / "container.json").write_text(json.dumps(spec))
    return file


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


def _add_volumes(client):
    """The node has no provisioner, so each claim gets one of these folders."""

    def volume(number):
        (data := Path(f"/var/lib/volumes/{number}")).mkdir(parents=True)
        data.chmod(0o777)
        spec = {"capacity": {"storage": "20Gi"}, "accessModes": ["ReadWriteOnce"]}
        spec["hostPath"] = {"path": str(data)}
        return resource("v1", "PersistentVolume", f"folder-{number}", spec=spec)

    client.create(*map(volume, range(_VOLUMES)))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
