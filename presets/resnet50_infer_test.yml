# The smallest inference recipe, under the name that test scripts use.
extends: resnet50_infer_bs1
