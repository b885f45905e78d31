"""The catalog, downloads and converters of download_data.py."""
