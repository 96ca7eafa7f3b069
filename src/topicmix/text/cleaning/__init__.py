"""Text cleaning: removal of mail headers, quoted replies, signatures, markup and boilerplate."""
