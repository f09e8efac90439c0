"""A real Kubernetes control plane, and kubectl and Helm aimed at it alone."""

import json
import os
import secrets
import subprocess
import time
import uuid

import yaml

from tests.support.programs import ROOT, free_port, path_in, program, wait_for

CHART = ROOT / "helm" / "rlfleet"
SERVICE_NETWORK = "10.96.0.0/24"
_SERVER = "conda-forge's kubernetes-server"


def rayjob_crd():
    return path_in("RAYJOB_CRD", "KubeRay 1.7's ray-operator/config/crd/bases/ray.io_rayjobs.yaml")


class Client:
    """kubectl and Helm, for one namespace of the cluster in one kubeconfig."""

    def __init__(self, kubeconfig, folder, namespace="default"):
        self.kubeconfig, self.folder, self.namespace = kubeconfig, folder, namespace
        self.environment = {"KUBECONFIG": str(kubeconfig), "NO_PROXY": "*", "no_proxy": "*"}
        for name in ("KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"):
            self.environment[name] = str(folder / "client")

    def command(self, name, *arguments):
        package = {"kubectl": "kubernetes-client", "helm": "kubernetes-helm"}[name]
        return [
            program(name, f"conda-forge's {package}"),
            "-n",
            self.namespace,
            *map(str, arguments),
        ]

    def attempt(self, name, *arguments, given=None):
        text = given if given is None or isinstance(given, str) else json.dumps(given)
        return subprocess.run(
            self.command(name, *arguments),
            input=text or "",
            capture_output=True,
            encoding="utf-8",
            env=os.environ | self.environment,
        )

    def _output(self, name, *arguments, given=None):
        finished = self.attempt(name, *arguments, given=given)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    def kubectl(self, *arguments, given=None):
        return self._output("kubectl", *arguments, given=given)

    def helm(self, *arguments, given=None):
        return self._output("helm", *arguments, given=given)

    def get(self, *arguments):
        """An object, or None; or, without a name, a list of objects."""
        text = self.kubectl("get", *arguments, "--ignore-not-found", "-o", "json")
        found = json.loads(text) if text else None
        is_list = len(arguments) == 1 or arguments[1].startswith("-")
        return (found["items"] if found else []) if is_list else found

    def create(self, *objects):
        self.kubectl(
            "create", "-f", "-", given={"apiVersion": "v1", "kind": "List", "items": objects}
        )

    def set_status(self, kind, name, status):
        patch = json.dumps({"status": status})
        self.kubectl("patch", kind, name, "--subresource=status", "--type=merge", "-p", patch)

    def define(self, crd):
        self.kubectl("apply", "--server-side", "-f", crd)
        kinds = ",".join(
            self.kubectl("get", "crd", "-o=jsonpath={.items[*].metadata.name}").split()
        )
        wait_for(lambda: self.attempt("kubectl", "get", kinds).returncode == 0, "the definitions")

    def new_namespace(self):
        """A client for a new namespace, which enforces Pod Security `restricted`."""
        name = f"rl-{uuid.uuid4().hex[:8]}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create(resource("v1", "Namespace", name, labels))
        return Client(self.kubeconfig, self.folder, name)

    def as_account(self, account):
        """A client with the rights of a service account, and no others."""
        config = yaml.safe_load(self.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": self.kubectl("create", "token", account).strip()}
        path = self.folder / f"{self.namespace}-{account}.kubeconfig"
        path.write_text(json.dumps(config))
        return Client(path, self.folder, self.namespace)


def resource(api_version, kind, name, labels=None, **fields):
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata} | fields


class Servers:
    """Processes that end with the block, each with a log file."""

    def __init__(self, folder):
        self.folder, self._processes = folder, {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._processes)):
            self.stop(name)

    def start(self, name, command, environment=None):
        with (self.folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | (environment or {}),
            )

    def stop(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def all_alive(self):
        return all(process.poll() is None for process in self._processes.values())

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")


def flags(**settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


class ControlPlane(Servers):
    """etcd and an API server with RBAC, on loopback unless `address` says otherwise."""

    def __init__(self, folder, address="127.0.0.1"):
        super().__init__(folder)
        self._address, self._key = address, folder / "accounts.key"
        self.certificate = folder / "certificates" / "apiserver.crt"
        self.client = Client(folder / "admin.kubeconfig", folder)

    def __enter__(self):
        make_key = ["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", self._key]
        subprocess.run([program("openssl", "openssl"), *make_key], check=True)
        for _ in range(5):  # another process may take a port first
            try:
                self._start()
                wait_for(lambda: not self.all_alive() or self._is_ready(), "the API server", 400)
            except BaseException:
                self.__exit__()
                raise
            if self.all_alive():
                return self
            self.__exit__()
        raise RuntimeError(self.log("etcd")[-2000:] + self.log("kube-apiserver")[-2000:])

    def _start(self):
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        port, token = free_port(), secrets.token_hex(16)
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": f"https://{self._address}:{port}"}
        server["certificate-authority"] = str(self.certificate)
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
        }
        self.client.kubeconfig.write_text(json.dumps(config))
        etcd_flags = flags(
            data_dir=self.folder / f"etcd-{port}",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
        )
        self.start("etcd", [program("etcd", "conda-forge's etcd"), *etcd_flags])
        api_flags = flags(
            etcd_servers=etcd,
            bind_address=self._address,
            advertise_address=self._address,
            endpoint_reconciler_type="none" if self._address == "127.0.0.1" else "lease",
            secure_port=port,
            cert_dir=self.certificate.parent,
            token_auth_file=self.folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file=self._key,
            service_account_signing_key_file=self._key,
            service_cluster_ip_range=SERVICE_NETWORK,
            kubelet_preferred_address_types="InternalIP",
            enable_admission_plugins="OwnerReferencesPermissionEnforcement",
        )
        self._start_server("kube-apiserver", api_flags)

    def _start_server(self, name, arguments):
        self.start(name, [program(name, _SERVER), *arguments], self.client.environment)

    def _is_ready(self):
        ask = ("get", "--raw", "/readyz", "--request-timeout=10s")
        if not self.certificate.exists():
            return False
        is_ready = self.client.attempt("kubectl", *ask).returncode == 0
        time.sleep(0 if is_ready else 0.5)  # each kubectl takes CPU that the server could use
        return is_ready

    def start_scheduler(self):
        self._start_server("kube-scheduler", self._component_flags())

    def start_controllers(self, controllers):
        own = flags(
            controllers=controllers,
            root_ca_file=self.certificate,
            service_account_private_key_file=self._key,
            flex_volume_plugin_dir=self.folder / "flex",
        )
        self._start_server("kube-controller-manager", [*self._component_flags(), *own])

    def _component_flags(self):
        return flags(kubeconfig=self.client.kubeconfig, leader_elect="false", secure_port=0)
