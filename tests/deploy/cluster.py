"""A real kube-apiserver and etcd on loopback. With no nodes or controllers, objects are judged and never run."""

import contextlib
import json
import os
import secrets
import ssl
import subprocess
import urllib.request

from tests.support.services import Service, free_port, program


def answers(url, headers=None, authority=None):
    """Whether a GET gives 200."""
    context = ssl.create_default_context(cafile=authority) if authority else None
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        with opener.open(urllib.request.Request(url, headers=headers or {}), timeout=5) as reply:
            return reply.status == 200
    except OSError:
        return False


def helm(folder, *arguments):
    """Runs Helm with no settings but those in `folder`, so that it never meets the developer's own cluster."""
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
    return subprocess.run([program("helm"), *map(str, arguments)], env=environment, capture_output=True, text=True)


class Cluster:
    def __init__(self, folder):
        self.folder = folder

    def kubectl(self, *arguments, given=""):
        command = [program("kubectl"), "--kubeconfig", self.folder / "kubeconfig", "--warnings-as-errors"]
        return subprocess.run(
            [*command, *arguments],
            env={"HOME": str(self.folder)},
            input=given,
            capture_output=True,
            text=True,
        )

    def create(self, *objects, namespace="default"):
        # Not as a List, which kubectl would validate itself and keep from the server's stricter eye.
        given = "\n".join(map(json.dumps, objects))
        return self.kubectl("create", "--namespace", namespace, "--validate=strict", "--filename=-", given=given)

    def restricted_namespace(self):
        name = f"test-{secrets.token_hex(4)}"
        # `enforce` looks only at Pods; `warn` looks at the templates in workloads too.
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        made = self.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}},
            namespace=name,
        )
        assert made.returncode == 0, made.stderr
        return name


@contextlib.contextmanager
def running_cluster(folder):
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    etcd = [
        program("etcd"),
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]

    port, token = free_port(), secrets.token_hex(16)
    url, authority, signing_key = f"https://127.0.0.1:{port}", folder / "apiserver.crt", folder / "accounts.key"
    subprocess.run([program("openssl"), "genrsa", "-out", signing_key, "2048"], check=True, capture_output=True)
    (folder / "tokens.csv").write_text(f"{token},tester,tester,system:masters\n")
    apiserver = [
        program("kube-apiserver"),
        f"--etcd-servers={clients}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # the reconciler refuses a loopback address
        f"--secure-port={port}",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens.csv",
        "--authorization-mode=RBAC",
        f"--service-account-issuer={url}",
        f"--service-account-key-file={signing_key}",
        f"--service-account-signing-key-file={signing_key}",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--allow-privileged=true",  # so that what refuses a privileged pod is the pod security level
    ]
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(authority)}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").touch(mode=0o600)
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))

    def ready():
        written = (folder / "apiserver.key").exists()  # after the certificate
        return written and answers(f"{url}/readyz", {"Authorization": f"Bearer {token}"}, authority)

    with (
        Service(etcd, folder / "etcd.log", lambda: answers(f"{clients}/health"), env={}),
        Service(apiserver, folder / "apiserver.log", ready, env={}),
    ):
        yield Cluster(folder)
