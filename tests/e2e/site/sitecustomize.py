"""On the path of the node's containers, so that they name no address outside the cluster.

Ray finds a pod's own address by asking the kernel for a route to a public resolver. This gives it
the answer that it falls back to where there is no such route.
"""

import socket
import sys
from importlib.machinery import PathFinder


class OwnAddress:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != "ray._common.network_utils":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def exec_module(module):
            execute(module)
            module.node_ip_address_from_perspective = own_address

        spec.loader.exec_module = exec_module
        return spec


def own_address(address=None):
    return socket.gethostbyname(socket.gethostname())


sys.meta_path.insert(0, OwnAddress)
