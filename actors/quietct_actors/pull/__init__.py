"""`quietct pull`: finding CT series in a PACS, and copying each whole into a folder."""
