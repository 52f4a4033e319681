from support.lakes import Iceberg, lake_suite

TestLocal = lake_suite(Iceberg)
TestMoto = lake_suite(Iceberg, "moto")
TestSeaweedFS = lake_suite(Iceberg, "seaweedfs")
