from tests import ec2

server = ec2.server
