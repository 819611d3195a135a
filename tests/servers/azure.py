"""An Azure Blob Storage server: Azurite."""

import base64
from contextlib import contextmanager

from azure.core.exceptions import AzureError
from azure.storage.blob import BlobServiceClient

from tests.servers.cache import installed
from tests.servers.process import Server, run, server_folder
from tests.servers.programs import node_bin, node_environment

PACKAGE = "azurite@3.37.0"


class Azurite(Server):
    account = "retention"
    key = base64.b64encode(b"only-for-tests").decode()
    container = "archive"
    not_ready = (OSError, AzureError)

    def __init__(self, package, folder):
        accounts = {"AZURITE_ACCOUNTS": f"{self.account}:{self.key}"}
        super().__init__("azurite", node_bin(), folder, accounts)
        self.package = package

    def command(self):
        return [
            *(self.bin_dir / "node", self.package / "node_modules/.bin/azurite-blob"),
            *("--blobHost", self.host, "--blobPort", self.port),
            *("--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"),
        ]

    def url(self):
        return f"http://{self.address}/{self.account}"

    @property
    def connection_string(self):
        return f"AccountName={self.account};AccountKey={self.key};BlobEndpoint={self.url()}"

    def storage(self, **options):
        """A STORAGES entry for the container."""
        place = {"connection_string": self.connection_string, "azure_container": self.container}
        return {
            "BACKEND": "storages.backends.azure_storage.AzureStorage",
            "OPTIONS": place | options,
        }

    def connect(self):
        return BlobServiceClient.from_connection_string(self.connection_string, retry_total=0)

    def ping(self):
        super().ping()
        with self.connect() as client:
            if not list(client.list_containers()):
                client.create_container(self.container)


def _install(folder):
    options = ["--no-audit", "--no-fund", "--ignore-scripts", "--prefix", folder]
    run(["npm", "install", *options, PACKAGE], env=node_environment())


@contextmanager
def azurite():
    """Azurite with one empty container."""
    package = installed((PACKAGE,), _install)
    with server_folder("azurite") as folder, Azurite(package, folder) as server:
        yield server
