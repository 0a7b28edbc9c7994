"""Documents with string keys and metadata on a CSLSIndex: what the frameworks' stores share."""
