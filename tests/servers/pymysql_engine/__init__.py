"""Django's MySQL engine on PyMySQL.

conda-forge's mysqlclient cannot log in to MariaDB, as MySQL 9's client library has no
mysql_native_password. So MySQL is tested with one of the usual drivers and MariaDB with the other.
"""
