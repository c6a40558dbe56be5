"""The loader, its torch dataset and its benchmark."""
