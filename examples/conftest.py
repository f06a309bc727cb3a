pytest_plugins = ["numberform.plugin"]
