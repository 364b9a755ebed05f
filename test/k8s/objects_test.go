//go:build linux && k8s

package k8s

import (
	"bytes"
	"encoding/json"
	"slices"
)

// These are the parts of the API's objects that the test acts on.

type object = map[string]any

type metadata struct {
	Name, Namespace, UID       string
	Labels                     map[string]string
	DeletionTimestamp          string
	DeletionGracePeriodSeconds int
}

type pod struct {
	Metadata metadata
	Spec     struct {
		NodeName, Hostname, Subdomain, RestartPolicy string
		SecurityContext                              struct{ RunAsUser, RunAsGroup, FSGroup uint32 }
		Containers                                   []container
		Volumes                                      []volume
	}
}

type container struct {
	Name string
	Args []string
	Env  []struct {
		Name, Value string
		ValueFrom   struct {
			FieldRef     *struct{ APIVersion, FieldPath string }
			SecretKeyRef *struct {
				Name, Key string
				Optional  bool
			}
		}
	}
	Ports []struct {
		Name, Protocol string
		ContainerPort  int
	}
	VolumeMounts []struct {
		Name, MountPath string
		ReadOnly        bool
	}
	StartupProbe, LivenessProbe, ReadinessProbe *probe
	Lifecycle                                   struct {
		PreStop struct{ Sleep struct{ Seconds int } }
	}
	SecurityContext struct {
		ReadOnlyRootFilesystem bool
		// A user other than root has no capabilities, and the image no way to gain any.
		AllowPrivilegeEscalation, Capabilities any
	}

	// These are not emulated.
	Image, ImagePullPolicy, Resources, TerminationMessagePath, TerminationMessagePolicy any
}

// UnmarshalJSON refuses other fields, so that a manifest cannot come to rely on
// something that this kubelet would ignore.
func (c *container) UnmarshalJSON(data []byte) error {
	type plain container
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode((*plain)(c))
}

type probe struct {
	HTTPGet                                                           struct{ Path, Port, Scheme string }
	PeriodSeconds, TimeoutSeconds, SuccessThreshold, FailureThreshold int
}

type volume struct {
	Name                  string
	PersistentVolumeClaim *struct{ ClaimName string }
	Secret                *struct {
		SecretName  string
		Optional    bool
		DefaultMode uint32
		Items       []struct{ Key, Path string }
	}
}

type service struct {
	Metadata metadata
	Spec     struct{ ClusterIP string }
}

type endpointSlice struct {
	Metadata  metadata
	Endpoints []struct {
		Hostname   string
		Addresses  []string
		Conditions struct{ Ready bool }
	}
}

type selector struct {
	MatchLabels      map[string]string
	MatchExpressions []struct {
		Key, Operator string
		Values        []string
	}
}

func (s *selector) matches(labels map[string]string) bool {
	for _, e := range s.MatchExpressions {
		if e.Operator != "In" {
			panic("the operator " + e.Operator + " is not emulated")
		}
		if !slices.Contains(e.Values, labels[e.Key]) {
			return false
		}
	}
	for key, value := range s.MatchLabels {
		if labels[key] != value {
			return false
		}
	}
	return true
}

type networkPolicy struct {
	Metadata metadata
	Spec     struct {
		PodSelector selector
		Ingress     []struct {
			From  []struct{ PodSelector, NamespaceSelector *selector }
			Ports []struct {
				Protocol string
				Port     int
			}
		}
	}
}
