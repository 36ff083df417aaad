ca-certificates:
python3:
