"""A model of your own, from ipucli's builder. Checking and planning it need no TensorFlow.

ipucli train --plugin examples/small_resnet.py --config demo --model-name small_resnet
"""

from ipucli import api


def small_resnet(image_shape: tuple, classes: int) -> api.Network:
    net = api.Network()
    x = net.relu(net.norm(net.conv(net.input, 16, stride=2)))
    branch = net.norm(net.conv(net.relu(net.norm(net.conv(x, 16))), 16))
    x = net.relu(net.add(x, branch), name="block_out")
    net.classifier(net.flatten(net.max_pool(x, 4)), classes)
    return net


api.register_model("small_resnet", small_resnet)
