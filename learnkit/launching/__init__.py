"""What the commands ``train``, ``init`` and ``convert`` do."""
