"""Stand-ins for cfn-hup, cfn-signal and cfn-get-metadata, both AWS's and Heat's."""
