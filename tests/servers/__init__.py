"""Real servers for tests, benchmarks and demos.

Each is a context manager that installs the server on first use, starts it on a free loopback
port with its data in a temporary folder, and removes it afterwards:

    from tests.servers.postgresql import postgresql

    with postgresql() as server:
        server.create_database("shop")
        DATABASES = {"default": server.database("shop")}
"""
