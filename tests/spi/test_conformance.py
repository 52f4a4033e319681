from puppi.testing import storage_suite
from support.servers import KEYS, PASSWORD

TestFiles = storage_suite("filesystem", lambda request: {"root": f"{request.getfixturevalue('tmp_path')}/a=b [c]'*"})
TestPostgres = storage_suite(
    "postgres", lambda request: request.getfixturevalue("postgres").config, {"password": PASSWORD}
)
TestMoto = storage_suite("s3", lambda request: request.getfixturevalue("moto").new_config(), KEYS)
TestSeaweedFS = storage_suite("s3", lambda request: request.getfixturevalue("seaweedfs").new_config(), KEYS)
